from tests.oracle.draw import ANY, sampler


@sampler("Identity", "StopGradient", "Snapshot", "DebugGradientIdentity", "DeepCopy", "PreventGradient", recorded=4)
def passes_on(draw, case):
    case.run(case.op, draw.array(draw.choice(ANY), draw.shape()))


@sampler("IdentityN")
def passes_on_several(draw, case):
    case.run("IdentityN", [draw.array(draw.choice(ANY), draw.shape()) for _ in range(draw.int(1, 3))])


@sampler("PlaceholderWithDefault", recorded=4)
def takes_its_default(draw, case):
    x = draw.array(draw.choice(ANY), draw.shape())
    case.run("PlaceholderWithDefault", x, shape=x.shape)
