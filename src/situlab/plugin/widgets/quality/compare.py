"""The page that compares the stored segmentations."""

from situlab.pipeline.scoring import latest_scores, verdict
from situlab.plugin.widgets.panel import WorkPanel, text_label
from situlab.plugin.widgets.quality.parts import Page, ScoreBoard

_HOW_TO_READ = "Assigning fewer transcripts raises purity, so read the two together. Click a point or a row to see it."


class ComparePage(Page):
    def __init__(self, panel: WorkPanel) -> None:
        super().__init__(panel)
        self.verdict = text_label(style="font-weight: bold")
        self.board = ScoreBoard()
        self.stack(self.verdict, self.board, text_label(_HOW_TO_READ))
        self.board.chosen.connect(self.session.show_cells)
        self.session.shown_changed.connect(self._fill)
        self._fill()

    def _fill(self) -> None:
        work, shown = self.session.work, self.session.shown
        self.verdict.setText(verdict(work) if work else "")
        self.board.fill(latest_scores(work) if work else None, shown.name if shown else None)
