"""Start a Ray instance that is confined to this machine."""

import os
import site
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from alenv.integrations.extras import import_extra
from alenv.utils.files import get_cache_directory


@contextmanager
def local_ray(**options: object) -> Iterator[None]:
    """Run Ray on loopback, without dashboard or usage statistics, and shut it down on exit.

    Args:
        **options: Further arguments of `ray.init`, such as `num_cpus`.
    """
    # Despite its name, the second variable is Ray's switch for loopback on every system.
    offline_variables = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    with patch.dict(os.environ, offline_variables), TemporaryDirectory() as home:
        ray = import_extra("ray", "ray")
        # Even with statistics off, Ray asks the clouds' metadata servers where it runs, unless the
        # home directory holds a cluster file. So its processes get a temporary one.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        preserved_variables = {
            "ALENV_CACHE": str(get_cache_directory()),
            "PYTHONUSERBASE": site.getuserbase(),
        }
        # The switch is read on import, which may have happened already.
        with patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False):
            with patch.dict(os.environ, HOME=home, USERPROFILE=home, **preserved_variables):
                ray.init(address="local", include_dashboard=False, **options)
            try:
                yield
            finally:
                ray.shutdown()
