"""The learner: from columns of values to a rule set."""
