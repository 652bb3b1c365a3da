seed: 0
run_dir: /runs/es
device: cpu
precision: fp32
compile: auto
threads: 1
env:
  id: CartPole-v1
  kwargs: {}
  eval_kwargs: {}
  wrappers: []
  num_envs: 2
  rollout_steps: 16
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
    eval_episodes: 10
    replay_steps: 192000
    gamma: 0.99
    hindsight_ratio: 0.0
    free_running: false
algorithm:
  loss_type: evolution
  adv_type: rank
  group_size: 2
  hints:
    hidden_sizes:
    - 32
    activation: tanh
    num_q_heads: 1
    critic_hidden_sizes: null
    critic_layer_norm: false
    critic_dropout: 0.0
    normalize_observations: true
    num_envs: 32
    round_transitions: 32
    num_workers: 1
    policy_lag: 0
    steps_factor: 50
    eval_factor: 10
  sigma: 0.3
  lr: 0.25
model:
  hidden_sizes:
  - 8
  - 8
  activation: tanh
  num_q_heads: 1
  critic_hidden_sizes: null
  critic_layer_norm: false
  critic_dropout: 0.0
  normalize_observations: true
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
  placement: inline
logger:
  backend: none
record:
  format_version: 1
  run_id: eb8186cfbf37dedf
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
  - env=cartpole
  - algorithm=es
  - env.num_envs=2
  - run_dir=es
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
  env_class: gymnasium.envs.classic_control.cartpole.CartPoleEnv
  spaces:
    observation:
      state:
        shape:
        - 4
        dtype: float32
        choices: []
    action_shape: []
    action_low:
    - 0.0
    action_high:
    - 1.0
    discrete: true
  horizons:
  - - 0
    - 128
  loaded:
  - 0
  - 0
  loaded_steps: 0
  loaded_episodes: 0
  exact: true
