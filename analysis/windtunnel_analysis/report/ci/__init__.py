"""The report's formats for CI: a pull request comment and JUnit XML."""
