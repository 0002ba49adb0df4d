from flexdelegate.ops.dims import *  # noqa: F403  (going away: import from flexdelegate.ops.dims)
