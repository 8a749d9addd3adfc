"""A shorter horizon lets a policy react sooner. What does it cost, at 15, 10 and 5 actions a chunk?"""

from lesson import lesson

import fr3ds

with lesson(__doc__) as (dataset, (ax,)):
    simulation = fr3ds.simulate_chunks(dataset, horizon=[15, 10, 5])
    print(f"Follower: {simulation.follower.describe()}\nAnswer: A perfect policy keeps this share of the pace:")
    for action in dict.fromkeys(run.action for run in simulation.runs):
        pace = {run.horizon: run.efficiency for run in simulation.runs if run.action == action}
        ax.plot(list(pace), list(pace.values()), "o-", label=f"{action} action")
        print(f"  {action} action: " + ", ".join(f"{share:.0%} at {horizon}" for horizon, share in pace.items()))
    ax.set(xlabel="horizon", xticks=[5, 10, 15], ylabel="efficiency", ylim=(0, 1.05))
    ax.legend()
    print("The achieved action loses the follower's lag once a chunk, so shorter chunks lose it more often.")
