import os

import pytest
import torch


def pytest_configure(config):
    os.environ["EMBODIED_SAC_CACHE"] = str(config.rootpath / ".pytest_cache" / "compiled")
    os.environ["WANDB_ERROR_REPORTING"] = "false"
    torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
