"""Every environment and wrapper under the libraries' own checkers."""

import subprocess
import sys

import gymnasium
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import check_env, data_equivalence
from stable_baselines3.common.env_checker import check_env as check_sb3

from alenv.integrations.extras import import_extra
from alenv.integrations.rllib import FlatMasked
from alenv.integrations.rounds import RoundAsEpisode
from alenv.integrations.shortlist import Shortlist

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

ENV_FACTORIES = {
    "single": lambda make_env: make_env(),
    "batch": lambda make_env: make_env(batch=True),
    "shortlist": lambda make_env: Shortlist(make_env(), 8, by="entropy"),
    "padded shortlist": lambda make_env: Shortlist(make_env(), 200),
    "flat": lambda make_env: FlatMasked(Shortlist(make_env(), 8)),
    "extra keys": lambda make_env: FlatMasked(
        Shortlist(make_env(observation_keys=["probabilities", "embeddings"]), 8)
    ),
    "rounds": lambda make_env: RoundAsEpisode(Shortlist(make_env(), 8)),
}


@pytest.mark.parametrize("factory_name", ENV_FACTORIES)
def test_passes_gymnasium_and_sb3_checkers(make_env, factory_name):
    check_env(ENV_FACTORIES[factory_name](make_env), skip_render_check=True)
    check_sb3(ENV_FACTORIES[factory_name](make_env))


@pytest.mark.parametrize("factory_name", ENV_FACTORIES)
def test_round_trips_through_its_json_spec(make_env, factory_name):
    env = ENV_FACTORIES[factory_name](make_env)
    rebuilt = gymnasium.make(EnvSpec.from_json(env.spec.to_json()))
    assert data_equivalence(env.reset(seed=3), rebuilt.reset(seed=3), exact=True)


def test_missing_library_error_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "minari", None)
    with pytest.raises(ImportError, match=r"pip install 'alenv\[minari\]'"):
        import_extra("minari", "minari")


def test_wrappers_import_no_heavy_library():
    code = (
        "import sys; from alenv.integrations import minari, ray, rllib, shortlist;"
        "print(*{'torch', 'ray', 'minari', 'pettingzoo'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
