"""One router a subject. `pipeline.api.app` lists them."""
