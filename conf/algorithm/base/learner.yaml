# The keys of AgentConfig, which every agent has.
_target_: null
group_size: 1
hints:
  hidden_sizes: [256, 256]
  activation: relu
  actor_batch_norm: true
  num_q_heads: 1
  critic_hidden_sizes: null
  critic_activation: null
  critic_layer_norm: false
  critic_dropout: 0.0
  block_expansion: null
  rms_norm: false
  normalize_observations: false
  random_shift: 4
  num_envs: 1
  gpu_envs: 32
  round_transitions: 32
  min_rollout_steps: 1
  scale: 1
  num_workers: 1
  policy_lag: 0
  steps_factor: 1
  eval_factor: 1
