"""`--max-cost`: one limit for every model call of a run, whichever agent makes it."""

from fuse_daemon.core.errors import LimitReached
from fuse_daemon.services.models.base import ModelInfo

_GIVE_A_PRICE = "Set `models.{}.price` in the config."


class CostBudget:
    def __init__(self, dollars: float | None = None) -> None:
        self.dollars = dollars
        self._spent = 0.0
        self._unpriced_alias = ""

    def add(self, cost: float | None, alias: str) -> None:
        if cost is None:
            self._unpriced_alias = alias
        else:
            self._spent += cost

    def check(self) -> None:
        """Raises unless another call may start."""
        if self.dollars is None:
            return
        if self._spent >= self.dollars:
            raise LimitReached(
                f"Stopped: this run has cost ${self._spent:.4f}, and --max-cost is "
                f"{self.dollars:g}. Go on with `fuse --continue`, and a new --max-cost."
            )
        if alias := self._unpriced_alias:
            raise LimitReached(
                f"Stopped: --max-cost cannot be kept, as the price of `{alias}` is unknown and "
                f"its server reports no cost. {_GIVE_A_PRICE.format(alias)}"
            )

    def warnings(self, model: ModelInfo) -> list[str]:
        if self.dollars is None or model.priced:
            return []
        alias = model.alias
        return [
            f"The price of `{alias}` is unknown. --max-cost goes by the cost that its server "
            f"reports, and stops the run if it reports none. {_GIVE_A_PRICE.format(alias)}"
        ]
