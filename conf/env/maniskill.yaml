# Any task of ManiSkill, with the settings of RLinf's example. Without a GPU it runs only with env.num_envs=1.
defaults: [gym, _self_]
id: PickCube-v1
batched: maniskill
kwargs:
  obs_mode: state
  control_mode: pd_ee_delta_pos
num_envs: 32
ignore_terminations: true
hints:
  episode_steps: 50
  total_steps: 512_000
  eval_interval: 12_800
  eval_episodes: 16
  replay_steps: 640_000
  round_transitions: 64
  gamma: 0.8
