defaults: [isaaclab, _self_]
id: Isaac-Reach-Franka
action_bounds: [-3, 3]
hints:
  episode_steps: 360
  total_steps: 100_000
  eval_interval: 25_000
  gamma: 0.97
