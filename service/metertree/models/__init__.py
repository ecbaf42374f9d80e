"""Models: what joins the ledger to the learner."""
