defaults: [mjlab, _self_]
id: Mjlab-Velocity-Flat-Unitree-Go1
action_bounds: [-3, 3]
hints:
  gamma: 0.97
