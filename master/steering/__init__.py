"""Follows the policy: rates in, plans made, copies moved."""
