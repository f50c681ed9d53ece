"""All that Tiltyard knows of its earlier versions. Only the command line imports it, so no service can depend on that.

It brings what those versions stored into today's form: the database, the buckets and the events.
"""
