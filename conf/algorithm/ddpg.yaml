# Deep Deterministic Policy Gradient (Lillicrap et al. 2016).
defaults: [base/off_policy@_here_, _self_]
loss_type: ddpg
adv_type: ddpg
batch_size: 128
n_step: 3
tau: 0.02
critic_loss: squared
noise:
  type: ou
  sigma: 0.2
  theta: 0.15
  mu: 0.0
target_noise: 0.0
target_noise_clip: 0.5
critic_optim:
  lr: 1.0e-3
hints:
  hidden_sizes: [128, 128]
  steps_factor: 2
