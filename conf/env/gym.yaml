# Any Gymnasium id. Every task preset starts from this file.
id: null
kwargs: {}
eval_kwargs: {}
wrappers: []
num_envs: 1
rollout_steps: ${rollout_for:${.num_envs}}
max_episode_steps: null
action_repeat: 1
ignore_terminations: false
observation_keys: null
frame_stack: ${unless_set:${.pixels},1,3}
pixels: false
image_size: 64
cameras: []
batched: null
processes: 0
simulator: auto
hints:
  total_steps: 100_000
  eval_interval: 10_000
  eval_episodes: 10
  replay_steps: 192_000
  gamma: 0.99
  hindsight_ratio: 0.0
