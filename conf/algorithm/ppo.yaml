# Proximal Policy Optimization (Schulman et al. 2017), with the paper's settings for MuJoCo.
defaults: [base/on_policy@_here_, base/adam@optim, _self_]
loss_type: ppo
update_epoch: 10
batch_size: ${times:64,${.hints.scale}}
clip_ratio: 0.2
gae_lambda: 0.95
entropy_bonus: 0.0
value_coefficient: 0.5
normalize_advantages: true
initial_log_std: 0.0
optim:
  clip_grad: 0.5
hints:
  num_envs: 8
  gpu_envs: 4096
  round_transitions: 2048
  min_rollout_steps: 32
  # From 64 envs on, the rounds and the batches grow, and an epoch still has about 32 batches.
  scale: ${over:${env.num_envs},64}
  steps_factor: ${times:10,${.scale}}
  eval_factor: ${times:5,${.scale}}
