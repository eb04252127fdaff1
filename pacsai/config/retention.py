"""The `[retention]` table."""

from pacsai.config.section import Amount, Count, Section


class RetentionSettings(Section):
    #: Images, results and previews are removed after this many days.
    file_days: Amount = 30
    #: An image's record, with its patient and scores, is removed after this many days.
    record_days: Amount = 365
    #: The oldest files go early when the spool grows past this.
    max_gb: Amount | None = None
    #: New images are refused when less is free, so that those accepted can still be finished.
    reserve_mb: Count = 256
