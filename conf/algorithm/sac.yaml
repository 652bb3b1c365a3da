# Soft Actor-Critic (Haarnoja et al. 2018). Every other preset of this learner starts from this file.
loss_type: embodied_sac
adv_type: embodied_sac
loss_agg_func: token-mean
group_size: 1
update_epoch: ${updates_for:${env.num_envs},1}
batch_size: 256
random_steps: ${unless_set:${runner.init_from},1000,0}
gamma: ${env.hints.gamma}
n_step: 1
bootstrap_type: standard
backup_entropy: true
normalize_rewards: false
agg_q: min
actor_agg_q: null
critic_subsample_size: null
critic_actor_ratio: 1
q_head_type: default
tau: 0.01
target_update_freq: 1
actor_optim: &optim
  lr: 3.0e-4
  lr_scheduler: torch_constant
  clip_grad: 10.0
  beta1: 0.9
critic_optim: *optim
entropy_tuning:
  alpha_type: softplus
  initial_alpha: 0.01
  target_entropy: null
  target_entropy_per_action: -1.0
  optim: *optim
replay_buffer:
  sample_window_size: &task_window ${trajectories_for:${env.hints.replay_steps},${env.num_envs},${env.rollout_steps}}
  min_buffer_size: 2
  enable_cache: true
  cache_size: *task_window
  cache_bytes: 2_000_000_000
  auto_save: true
  max_disk_bytes: null
  load_path: null
demo_buffer:
  load_path: null
  ratio: 0.5
  sample_window_size: 0
  min_buffer_size: 1
  enable_cache: true
  cache_size: null
  cache_bytes: 2_000_000_000
  auto_save: true
hindsight:
  ratio: ${env.hints.hindsight_ratio}
hints:
  hidden_sizes: [256, 256]
  activation: relu
  num_q_heads: 2
  critic_hidden_sizes: null
  critic_layer_norm: false
  critic_dropout: 0.0
  normalize_observations: false
