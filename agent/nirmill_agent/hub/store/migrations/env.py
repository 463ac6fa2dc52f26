"""Alembic runs this. The caller's transaction makes all the steps one."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], transactional_ddl=True)
context.run_migrations()
