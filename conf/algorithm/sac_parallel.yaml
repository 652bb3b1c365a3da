# The least wall time on a simulator: many envs, and few updates. Each transition is sampled about 16 times.
defaults: [sac, _self_]
update_epoch: ${over:${times:${env.num_envs},${env.rollout_steps}},${times:16,${.hints.scale}}}
batch_size: ${times:256,${.hints.scale}}
random_steps: ${unless_set:${runner.init_from},${at_least:5000,${times:${env.num_envs},8}},0}
learning_starts: ${.random_steps}
n_step: 3
normalize_rewards: true
atoms: 51
weight_projection: actor
critic_actor_ratio: 2
# With so few updates, the targets must follow quickly.
tau: 0.05
replay_buffer:
  # Thousands of envs would fill the task's usual window with a fraction of one episode each.
  sample_window_size: &window ${trajectories_for:${at_least:${env.hints.replay_steps},${times:${env.num_envs},512}},${env.num_envs},${env.rollout_steps}}
  cache_size: *window
  age_horizon: ${at_least:100_000,${times:${env.num_envs},256}}
  max_disk_bytes: auto
actor_optim: &optim
  lr: 1.0e-3
critic_optim: *optim
entropy_tuning:
  target_entropy_per_action: -0.5
  optim: *optim
hints:
  critic_layer_norm: true
  normalize_observations: true
  num_envs: 32
  gpu_envs: 4096
  round_transitions: 256
  min_rollout_steps: 4
  # From 128 envs to 4,096, the batches grow and their number stays: 8 for each step of all envs, as in FastSAC.
  scale: ${at_most:${over:${env.num_envs},128},32}
  steps_factor: ${times:10,${.scale}}
  eval_factor: ${times:5,${.scale}}
