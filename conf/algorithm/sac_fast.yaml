# The most return for each env step, at a cost that a CPU can pay, with one set of settings for every task.
defaults: [sac, _self_]
update_epoch: ${updates_for:${env.num_envs},${env.hints.round_transitions},${times:${env.hints.round_transitions},2}}
batch_size: 128
# Demonstrations make the wait for enough data needless.
random_steps: ${unless_set:${runner.init_from},${unless_set:${.demo_buffer.load_path},2500,1000},0}
learning_starts: ${unless_set:${.demo_buffer.load_path},${.random_steps},0}
# A return spans at most 3 steps of the env, and a repeated action already spans several.
n_step: ${fitting_in:3,${env.action_repeat}}
normalize_rewards: true
replay_buffer:
  age_horizon: 20_000
critic_actor_ratio: 2
# The actor keeps the lower rate of `sac`. A run of Ant with the critics' rate hardly learned.
critic_optim: &optim
  lr: 1.0e-3
entropy_tuning:
  target_entropy_per_action: -0.5
  optim: *optim
hints:
  critic_layer_norm: true
  normalize_observations: true
