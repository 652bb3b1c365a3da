placement: process
num_workers: ${algorithm.hints.num_workers}
policy_lag: ${algorithm.hints.policy_lag}
free_running: ${env.hints.free_running}
queue_size: 64
