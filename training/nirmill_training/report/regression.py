def regression_report(assessment, name, model):
    return ""
