"""The learners, each a program that every participant of a fit runs."""
