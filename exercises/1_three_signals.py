"""A teleoperated joint has a command, a state and an achieved action. Which of them leads, and by how much?"""

import numpy as np
from lesson import lesson

import fr3ds

with lesson(__doc__) as (dataset, (ax,)):
    data = fr3ds.load_demonstrations(dataset)
    episode = max(data.episodes, key=lambda episode: len(episode.state))
    joint = episode.state.std(axis=0).argmax()
    signals = {"state": episode.state[:, joint], "achieved action": episode.achieved[:, joint]}
    if episode.command is not None:
        signals["command"] = episode.command[:, joint]

    state, leads = signals["state"], {}
    shifts = range(min(round(data.fps), len(state) // 2))
    for name, values in signals.items():
        leads[name] = np.argmin([np.std(values[: len(state) - shift] - state[shift:]) for shift in shifts])
        stretch = values[: round(8 * data.fps)]
        ax.plot(np.arange(len(stretch)) / data.fps, stretch, label=name)
    ax.set(xlabel="time (s)", ylabel=data.joints[joint])
    ax.legend()

    command = f"The command leads it by {leads['command']} ticks" if "command" in leads else "No command was recorded"
    print(f"Answer: The achieved action is the state itself, {leads['achieved action']} tick early. {command}.")
