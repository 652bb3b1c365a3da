"""The packaged Hydra configs, installed as `embodied_sac.conf`."""
