from fedpipe.training import Algorithm, Direction


class Signs(Algorithm):
    def direction(self, d, y, given):
        return Direction(d.sign())


class Smoothed(Algorithm):
    """Keeps a running mean of the moves."""

    def aggregate(self, round, sums):
        self.state["mean"] = (self.state.get("mean", 0) + sums["move"]) / 2
        return self.state["mean"]
