# Any Gymnasium id. Every task preset starts from this file.
id: null
kwargs: {}
eval_kwargs: {}
wrappers: []
num_envs: ${envs_for:${algorithm.hints.num_envs},${oc.select:collector.num_workers,1}}
rollout_steps: ${rollout_for:${.num_envs},${algorithm.hints.round_transitions}}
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
eval_in_place: false
hints:
  total_steps: 100_000
  eval_interval: 10_000
  eval_episodes: 10
  replay_steps: 192_000
  gamma: 0.99
  hindsight_ratio: 0.0
  free_running: false
