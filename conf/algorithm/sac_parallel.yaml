# The least wall time on a simulator: many envs, and one update for every 16 transitions.
defaults: [sac, _self_]
update_epoch: ${updates_for:${env.num_envs},${env.hints.round_transitions},${over:${env.hints.round_transitions},16}}
random_steps: ${unless_set:${runner.init_from},5000,0}
learning_starts: ${.random_steps}
n_step: 3
normalize_rewards: true
atoms: 51
weight_projection: actor
critic_actor_ratio: 2
# With so few updates, the targets must follow quickly.
tau: 0.05
replay_buffer:
  age_horizon: 100_000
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
  round_transitions: 256
  steps_factor: 10
  eval_factor: 5
