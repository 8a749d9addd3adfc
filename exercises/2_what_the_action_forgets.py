"""What does the achieved action know that the state does not, and what does the command know?"""

import numpy as np
from lesson import lesson

import fr3ds

with lesson(__doc__, panels=2) as (dataset, (top, bottom)):
    data = fr3ds.load_demonstrations(dataset)
    episode = max(data.episodes, key=lambda episode: len(episode.state))
    seconds = np.arange(len(episode.state)) / data.fps

    surplus = episode.achieved[:-1] - episode.state[1:]
    top.plot(seconds[:-1], surplus)
    top.set_title("achieved action[t] - state[t+1], every joint")
    bottom.sharey(top)
    bottom.set(title="command[t] - state[t], every joint", xlabel="time (s)")
    print(f"Answer: The achieved action differs from the next state by {np.abs(surplus).max():g}: it adds nothing.")

    if episode.command is None:
        print("This dataset has no command, so the lead that moved the arm is not on record.")
    else:
        lead = episode.command - episode.state
        bottom.plot(seconds, lead)
        print(
            f"The command leads the state by a median of {np.median(np.abs(lead)):.3g} and up to "
            f"{np.abs(lead).max():.3g}. That lead is what makes the follower move."
        )
