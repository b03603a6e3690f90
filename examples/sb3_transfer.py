"""Train a Stable-Baselines3 model on one graph, and score it beside MetRA on another."""

import gymnasium
from stable_baselines3 import PPO

import alenv
from alenv.experiments import summary_text
from alenv.integrations.rounds import RoundAsEpisode
from alenv.integrations.sb3 import NodePolicy, as_agent
from alenv.integrations.shortlist import Shortlist

SOURCE, TARGET, EPISODES = "synthetic", "digits", 20

env = RoundAsEpisode(Shortlist(gymnasium.make("alenv/ActiveLearning-v0", graph=SOURCE)))
model = PPO(NodePolicy, env, gamma=1, gae_lambda=1, n_steps=512, n_epochs=2, seed=0)
model.learn(75 * EPISODES)

agents = {"mine": as_agent(model), "metra": "metra", "random": "random"}
results = alenv.evaluate(agents, TARGET, sources=SOURCE, episodes=EPISODES, seeds=5)
print(summary_text(results))
