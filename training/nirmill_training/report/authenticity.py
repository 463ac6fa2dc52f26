def authenticity_report(study, name, model):
    return ""
