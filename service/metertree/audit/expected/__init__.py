"""The amount that an account's other bills lead one to expect."""
