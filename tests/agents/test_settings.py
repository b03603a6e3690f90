"""Every setting of every built-in agent and classifier is checked."""

import inspect

import pytest

from alenv import InputError
from alenv.classifiers import CLASSIFIERS
from alenv.utils import specs

PLUGINS = specs.get_entry_points("alenv.agents") | CLASSIFIERS


@pytest.mark.parametrize("name", PLUGINS)
@pytest.mark.parametrize("value", [-1, float("nan"), [1]], ids=repr)
def test_invalid_value_is_rejected_for_each_setting(name, value):
    plugin_class = specs.resolve_plugin("plug-in", name, PLUGINS)
    for setting in [*inspect.signature(plugin_class).parameters, "no_such_setting"]:
        with pytest.raises(InputError):
            specs.call_with_settings(plugin_class, name, {setting: value})
