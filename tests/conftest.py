import os

import pytest
import torch


def pytest_configure(config):
    os.environ["EMBODIED_SAC_CACHE"] = str(config.rootpath / ".pytest_cache" / "compiled")
    os.environ["XDG_CONFIG_HOME"] = str(config.rootpath / ".pytest_cache" / "config")
    os.environ["WANDB_ERROR_REPORTING"] = "false"
    torch.set_num_threads(1)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("no GPU")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Tests that run side by side drive robots of the same name.
    monkeypatch.setenv("EMBODIED_SAC_LOCKS", str(tmp_path_factory.mktemp("locks")))
