import numpy as np
import pytest

import alenv
from alenv.integrations.minari import record
from alenv.integrations.shortlist import Shortlist

minari = pytest.importorskip("minari")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(autouse=True)
def datasets(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))


@pytest.mark.parametrize(
    ("agent", "batch", "oracle"),
    [
        ("entropy", False, "perfect"),
        ("mab", True, "perfect"),
        ("rim", True, "noisy"),
        ("igp", False, "yes-no"),
    ],
)
def test_recovered_environment_replays_stored_episodes(make_env, agent, batch, oracle):
    record(make_env(batch, oracle=oracle), agent, "small/recorded-v0", episodes=2, seed=5)
    dataset = minari.load_dataset("small/recorded-v0")
    env = dataset.recover_environment()
    assert (dataset.total_episodes, dataset.storage.metadata["algorithm_name"]) == (2, agent)
    for seed, episode in enumerate(dataset, start=5):
        env.reset(seed=seed)
        for step, action in enumerate(episode.actions):
            observation, reward, terminated, _, _ = env.step(action)
            assert (reward, terminated) == (episode.rewards[step], episode.terminations[step])
            for key, array in observation.items():
                assert np.array_equal(array, episode.observations[key][step + 1])
        assert terminated and not episode.infos["replaced"].any()
        accuracy = episode.infos["val_accuracy"]
        assert episode.rewards.sum() == pytest.approx(accuracy[-1] - accuracy[0])


def test_stored_actions_are_the_agent_queries(make_env):
    (episode,) = record(make_env(), "entropy", "entropy-v0", episodes=1)
    entropy, mask = episode.observations["nodes"][:-1, :, 0], episode.observations["action_mask"]
    assert np.array_equal(
        entropy[np.arange(10), episode.actions], (entropy * mask[:-1]).max(axis=1)
    )


def test_invalid_arguments_store_nothing(make_env):
    record(make_env(), "random", "taken-v0", episodes=1)
    for env, agent, name, message in [
        (make_env(), "random", "taken-v0", "exists"),
        (make_env(), "random", "unversioned", "not a Minari id"),
        (make_env(), "ppo", "new-v0", "trained first"),
        (make_env(), "igp", "new-v0", "yes-no"),
        (Shortlist(make_env()), "random", "new-v0", "no Shortlist"),
    ]:
        with pytest.raises(alenv.InputError, match=message):
            record(env, agent, name)
    assert list(minari.list_local_datasets()) == ["taken-v0"]
    assert minari.load_dataset("taken-v0").total_episodes == 1
