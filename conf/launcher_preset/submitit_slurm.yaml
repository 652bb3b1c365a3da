# @package hydra.launcher
# A job resumes where it was, so one that times out is worth requeuing.
max_num_timeout: 100
