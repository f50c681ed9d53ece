"""Folds a life cycle that earlier versions wrote by today's rules, to the statuses and champions that it had.

Each `action.configured` names the rules of its day: 0.1.0's names none, and 0.2.0's names 3. Where those rules answered
an event otherwise than today's would, the upcaster follows the answer that was recorded.
"""
