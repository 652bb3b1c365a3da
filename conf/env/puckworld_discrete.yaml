defaults: [puckworld, _self_]
id: EmbodiedSAC/PuckWorldDiscrete-v0
