"""Files and folders through the pipeline, with no server and no database."""
