"""lerobot's usual processors: batch, move to the device, normalise."""

from typing import Any

from lerobot.processor import make_default_pre_post_processors

from fr3ds.csp.policy.configuration_csp import CSPConfig


def make_csp_pre_post_processors(config: CSPConfig, dataset_stats: Any = None) -> Any:
    return make_default_pre_post_processors(config, dataset_stats, normalizer_device=config.device)
