"""An oracle of your own: a crowd that votes, at a cost for each vote."""

import numpy as np

import alenv
from alenv.experiments import summary_text


class Crowd(alenv.Oracle):
    """Each voter knows the class 60% of the time and otherwise guesses. The votes are the label."""

    def __init__(self, voters: int = 5) -> None:
        self.voters = voters

    @property
    def price(self) -> float:
        return self.voters / 10

    def ask(self, nodes: np.ndarray, view: alenv.View) -> alenv.Answer:
        probabilities = 0.6 * np.eye(self.num_classes)[self.labels[nodes]] + 0.4 / self.num_classes
        votes = self.rng.multinomial(self.voters, probabilities)
        return alenv.Answer(soft_labels=votes / self.voters, cost=self.price)


if __name__ == "__main__":
    results = alenv.evaluate(["random", "coreset"], "digits", seeds=5, oracle=Crowd(voters=5))
    print(summary_text(results))
