"""If the recording is played back through the follower, which action makes the arm repeat it?"""

from dataclasses import replace

import numpy as np
from lesson import lesson

import fr3ds

with lesson(__doc__) as (dataset, (ax,)):
    data = fr3ds.load_demonstrations(dataset)
    follower = fr3ds.simulate_filter(dataset).follower
    episode = max(data.episodes, key=lambda episode: len(episode.state))
    start, joint = episode.state[0], episode.state.std(axis=0).argmax()

    without_offsets = [replace(f, offset=0) for f in follower.joints]
    replays = {"achieved action": fr3ds.respond(without_offsets, episode.achieved, data.fps, start)}
    if episode.command is not None:
        replays["command"] = fr3ds.respond(follower.joints, episode.command, data.fps, start)

    ticks = np.arange(min(round(8 * data.fps), len(episode.state)))
    ax.plot(ticks / data.fps, episode.state[ticks, joint], color="black", label="recording")
    for name, replay in replays.items():
        ax.plot(ticks / data.fps, replay[ticks, joint], "--", label=f"fed with the {name}")
    ax.set(xlabel="time (s)", ylabel=data.joints[joint])
    ax.legend()

    errors = {name: np.sqrt(np.mean((replay - episode.state) ** 2)) for name, replay in replays.items()}
    print(f"Follower: {follower.describe()}")
    print("Answer: The RMS error is " + " and ".join(f"{e:.2g} with the {name}" for name, e in errors.items()) + ".")
    print("The achieved action has been through the filter once already, so its replay is filtered twice.")
