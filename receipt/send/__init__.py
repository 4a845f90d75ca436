"""The sending layer. Every job that sends requests is a plan over it; all judging is the auditor's."""
