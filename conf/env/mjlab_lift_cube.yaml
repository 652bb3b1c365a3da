defaults: [mjlab, _self_]
id: Mjlab-Lift-Cube-Yam
action_bounds: [-3, 3]
