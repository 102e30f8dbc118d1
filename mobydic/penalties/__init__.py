"""The roughness penalties that keep a fit smooth and fill the holes in its data.

- `quadratic`: the penalty w'Qw of a whole function, with its null space. Start here.
- `roughness`: Q for one grid, from finite differences along its axes.
- `elastic_net`: a penalty on absolute differences, which gives flat patches and sharp kinks.
"""
