"""Drop the high coefficients from a reach's spectrum, and the path stays. What happens to its end point?"""

import numpy as np
from lesson import lesson

import fr3ds

CHUNK = 32

with lesson(__doc__, panels=2) as (dataset, (paths, misses)):
    demos = fr3ds.load_demonstrations(dataset)
    actions = max((e.achieved if e.command is None else e.command for e in demos.episodes), key=len)
    if len(actions) <= CHUNK:
        raise fr3ds.DataError(f"No episode is longer than {CHUNK} frames.")
    start, joint = np.unravel_index(np.abs(actions[CHUNK:] - actions[:-CHUNK]).argmax(), actions[CHUNK:].shape)
    reach = actions[start : start + CHUNK, [joint]]
    coefficients = fr3ds.csp.dct(reach)
    coarse = {kept: fr3ds.csp.idct(coefficients * (np.arange(CHUNK) < kept)[:, None]) for kept in range(1, CHUNK + 1)}
    miss = {kept: abs(path[-1, 0] - reach[-1, 0]) for kept, path in coarse.items()}
    print(f"Answer: The reach moves {demos.joints[joint]} by {np.ptp(reach):.3g}, and misses its end point by:")
    for kept in (CHUNK, 16, 8, 4, 2):
        paths.plot(coarse[kept], label=f"{kept} coefficients")
        print(f"  {miss[kept]:.4f} with {kept} coefficients")
    paths.set(xlabel="step", ylabel=demos.joints[joint])
    paths.legend()
    misses.plot(list(miss), list(miss.values()), "o-")
    misses.set(xlabel="coefficients kept", ylabel="miss at the end")
    print("A few coefficients carry the motion, and the rest carry the precision. CSP predicts them in that order.")
