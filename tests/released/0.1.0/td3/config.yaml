seed: 0
run_dir: /runs/td3
device: cpu
precision: fp32
compile: auto
threads: 1
env:
  id: Pendulum-v1
  kwargs: {}
  eval_kwargs: {}
  wrappers: []
  num_envs: 1
  rollout_steps: 32
  max_episode_steps: null
  action_repeat: 1
  ignore_terminations: false
  observation_keys: null
  frame_stack: 1
  pixels: false
  image_size: 64
  cameras: []
  batched: null
  processes: 0
  simulator: auto
  eval_in_place: false
  hints:
    total_steps: 10000
    eval_interval: 1000
    eval_episodes: 20
    replay_steps: 192000
    gamma: 0.99
    hindsight_ratio: 0.0
    free_running: false
algorithm:
  loss_type: ddpg
  adv_type: ddpg
  group_size: 1
  hints:
    hidden_sizes:
    - 256
    - 256
    activation: relu
    num_q_heads: 2
    critic_hidden_sizes: null
    critic_layer_norm: false
    critic_dropout: 0.0
    normalize_observations: false
    num_envs: 1
    round_transitions: 32
    num_workers: 1
    policy_lag: 1
    steps_factor: 2
    eval_factor: 1
  loss_agg_func: token-mean
  update_epoch: 4
  batch_size: 16
  random_steps: 40
  gamma: 0.99
  n_step: 1
  bootstrap_type: standard
  normalize_rewards: false
  agg_q: min
  actor_agg_q: first
  critic_subsample_size: null
  critic_actor_ratio: 2
  critic_warmup: 0
  tau: 0.005
  target_update_freq: 2
  actor_optim:
    lr: 0.001
    lr_scheduler: torch_constant
    clip_grad: 10.0
    beta1: 0.9
  critic_optim:
    lr: 0.001
    lr_scheduler: torch_constant
    clip_grad: 10.0
    beta1: 0.9
  replay_buffer:
    sample_window_size: 6000
    min_buffer_size: 2
    enable_cache: true
    cache_size: 6000
    cache_bytes: 2000000000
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
    cache_bytes: 2000000000
    auto_save: true
  hindsight:
    ratio: 0.0
  critic_loss: squared
  noise:
    type: gaussian
    sigma: 0.1
    theta: 0.15
    mu: 0.0
  target_noise: 0.2
  target_noise_clip: 0.5
model:
  hidden_sizes:
  - 8
  - 8
  activation: relu
  num_q_heads: 2
  critic_hidden_sizes: null
  critic_layer_norm: false
  critic_dropout: 0.0
  normalize_observations: false
  renorm_warmup: 100000
  conv_channels:
  - 16
  - 32
  - 32
  encoder_features: 50
  encoder_keys: null
  random_shift: 4
  encoder: {}
  actor: {}
  critic: {}
runner:
  total_steps: 128
  eval_interval: 64
  eval_episodes: 2
  eval_max_steps: 20
  video: false
  log_interval: 0
  checkpoint_seconds: 60.0
  init_from: null
collector:
  placement: process
  num_workers: 1
  policy_lag: 1
  free_running: false
  queue_size: 64
logger:
  backend: none
record:
  format_version: 1
  run_id: 5124fa30d150315d
  overrides:
  - model.hidden_sizes=[8,8]
  - runner.total_steps=128
  - runner.eval_interval=64
  - runner.eval_episodes=2
  - runner.eval_max_steps=20
  - runner.log_interval=0
  - logger=none
  - device=cpu
  - precision=fp32
  - threads=1
  - algorithm=td3
  - collector=process
  - algorithm.batch_size=16
  - algorithm.update_epoch=4
  - algorithm.random_steps=40
  - run_dir=td3
  git_commit: null
  versions:
    embodied-sac: 0.1.0
    torch: 2.13.0+cpu
    numpy: 2.4.6
    gymnasium: 1.4.0
    mujoco: 3.11.0
    gymnasium-robotics: 1.4.2
    dm-control: 1.0.44
    shimmy: 2.1.0
  hardware: AMD EPYC (family 25, model 1), AVX2
  chosen:
    device: cpu
    precision: fp32
    compile: false
    threads: 1
  simulator: true
  env_class: gymnasium.envs.classic_control.pendulum.PendulumEnv
  spaces:
    observation:
      state:
        shape:
        - 3
        dtype: float32
        choices: []
    action_shape:
    - 1
    action_low:
    - -2.0
    action_high:
    - 2.0
    discrete: false
  horizons:
  - - 0
    - 128
  loaded:
  - 0
  - 0
  loaded_steps: 0
  loaded_episodes: 0
  exact: true
