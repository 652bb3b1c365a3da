defaults: [isaaclab, _self_]
id: Isaac-Velocity-Flat-UnitreeGo2
action_bounds: [-4, 4]
hints:
  gamma: 0.97
