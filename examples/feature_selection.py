"""Choose at most five of the wine data set's features for a nearest-neighbour classifier."""

from popem.sklearn import FeatureSelector
from sklearn.datasets import load_wine
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

X, y = load_wine(return_X_y=True, as_frame=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)

selector = FeatureSelector(KNeighborsClassifier(), max_features=5, random_state=0)
pipeline = make_pipeline(StandardScaler(), selector, KNeighborsClassifier()).fit(X_train, y_train)

print("features:", ", ".join(pipeline[:-1].get_feature_names_out()))
print(f"cross-validated accuracy {selector.best_score_:.3f}")
print(f"held-out accuracy {pipeline.score(X_test, y_test):.3f}")
