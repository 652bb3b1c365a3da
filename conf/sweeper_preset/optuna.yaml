# @package hydra.sweeper
# The score is a return, and a failed trial must not end the study.
direction: maximize
max_failure_rate: 1.0
